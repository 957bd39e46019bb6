import select
import socket
from pathlib import Path

import local_ray
from support import run_pytest


def test_on_a_cluster_of_two_nodes(tmp_path):
    """Any web request would go to the proxy, and stay there."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        proxied = {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1,localhost"}
        run_pytest(Path(__file__).with_name("ray_cases.py"), **local_ray.environment(tmp_path), **proxied)
        requests = []
        while select.select([proxy], [], [], 0)[0]:
            with proxy.accept()[0] as client:
                requests.append(client.recv(200))
    assert requests == []
