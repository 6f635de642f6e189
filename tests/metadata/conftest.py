from tests.support.emulator import emulator
from tests.support.fault_server import server
from tests.support.postgres import postgres, postgres_server

__all__ = ["emulator", "postgres", "postgres_server", "server"]
