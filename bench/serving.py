"""Throughput of `unbent serve` under many clients on loopback, beside that of `unbent bench`."""

import argparse
import http.client
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import answers
from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype


def request_for(feed: answers.Arrays) -> tuple[bytes, dict[str, str]]:
    inputs = [
        InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in feed.items()
    ]
    body, json_bytes = InferenceServerClient.generate_request_body(inputs)
    return body, {"Inference-Header-Content-Length": str(json_bytes)}


def client(address: str, body: bytes, headers: dict[str, str], until: float) -> int:
    """A plain client, since it shares the processor with the server. Gives the number of replies."""
    connection, count = http.client.HTTPConnection(address), 0
    while time.monotonic() < until:
        connection.request("POST", "/v2/models/model/infer", body, headers)
        reply = connection.getresponse()
        text = reply.read()
        if reply.status != 200:
            raise RuntimeError(text.decode())
        count += 1
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the unbent command")
    parser.add_argument("case", type=Path, help="a folder with model.onnx and io.npz")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=10)
    args, server_flags = parser.parse_known_args()
    model, io = args.case / "model.onnx", args.case / "io.npz"

    bench = [args.command, "bench", model, "--inputs", io, "--duration", str(args.seconds), "--json"]
    alone = json.loads(subprocess.check_output(bench))
    request = request_for({name: answers.load(io)[name] for name in alone["inputs"]})
    serve = [args.command, "serve", model, "--port", "0", "--json", *server_flags]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server, ThreadPoolExecutor(args.clients) as pool:
        try:
            assert server.stdout
            address = json.loads(server.stdout.readline())["url"].removeprefix("http://")
            start = time.monotonic()
            replies = sum(
                pool.map(lambda _: client(address, *request, start + args.seconds), range(args.clients))
            )
            served = replies / (time.monotonic() - start)
        finally:
            server.terminate()
    print(
        f"in process {alone['runs_per_s']:.1f}/s, served {served:.1f}/s: {served / alone['runs_per_s']:.0%}"
    )


if __name__ == "__main__":
    main()
