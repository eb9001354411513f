"""Choosing a port on loopback, and telling who listens on it."""

import socket


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        # As servers do. Without it, a port would look taken for a minute after it was last used.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def listens_on(pid: int, port: int) -> bool:
    import psutil  # It comes with Airflow.

    try:
        sockets = psutil.Process(pid).net_connections("tcp4")
    except psutil.Error:
        return False
    return any(each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in sockets)
