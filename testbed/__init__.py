"""Throwaway servers on loopback, and the means to talk to them, for the tests, the demo and the benchmarks.

Whatever has to be stopped is a context manager.
"""

from testbed.certificates import Authority, Identity
from testbed.client import HOST, Client, Response, fetch
from testbed.gateway import Gateway, GatewayError, run_bloomgate
from testbed.origin import Hold, Origin, Reply, Request
from testbed.postgres import Database, Postgres
from testbed.process import ROOT, Process, free_port, scratch_directory, wait_for_port, wait_until
from testbed.redis import Redis
from testbed.relay import Relay

__all__ = [
    "HOST",
    "ROOT",
    "Authority",
    "Client",
    "Database",
    "Gateway",
    "GatewayError",
    "Hold",
    "Identity",
    "Origin",
    "Postgres",
    "Process",
    "Redis",
    "Relay",
    "Reply",
    "Request",
    "Response",
    "fetch",
    "free_port",
    "run_bloomgate",
    "scratch_directory",
    "wait_for_port",
    "wait_until",
]
