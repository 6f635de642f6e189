from tests.support.fault_server import server

__all__ = ["server"]
