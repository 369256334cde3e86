"""Runs an upstream or a slow path in a process of its own."""

from multiprocessing.managers import BaseManager
from typing import Any

from benchmarks.service import Service, SlowPath
from benchmarks.websites import Websites
from tests.rig.dataforseo import DataForSeo


class Apart(BaseManager):
    Service: Any
    SlowPath: Any
    DataForSeo: Any
    Websites: Any


Apart.register("Service", Service)
Apart.register("DataForSeo", DataForSeo)
Apart.register("SlowPath", SlowPath)
Apart.register("Websites", Websites)
