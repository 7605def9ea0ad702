"""The other servers. Each answers `POST /reward` with raw bytes both ways, the cheapest form there is.

Usage: python peers.py SERVER PORT MODEL BATCH WAIT_MS
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

SERVER, PORT, MODEL, BATCH, WAIT_MS = sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4]), int(sys.argv[5])
BINARY = "application/octet-stream"


class Model:
    def __init__(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(MODEL, options, providers=["CPUExecutionProvider"])

    def run(self, frames):
        return self.session.run(None, {"frames": frames.reshape(-1, 4, 84, 84)})[0]

    def answer(self, body):
        return self.run(np.frombuffer(body, np.uint8)).tobytes()

    def answer_together(self, bodies):
        values = self.run(np.frombuffer(b"".join(bodies), np.uint8))
        replies, end = [], 0
        for body in bodies:
            start, end = end, end + len(body) // (4 * 84 * 84)
            replies.append(values[start:end].tobytes())
        return replies


if SERVER == "fastapi":
    import uvicorn
    from fastapi import FastAPI, Request, Response

    app, model = FastAPI(), Model()

    @app.post("/reward")
    async def reward(request: Request):  # On the event loop, which is faster than FastAPI's thread pool.
        if request.headers["content-type"] == BINARY:
            return Response(model.answer(await request.body()))
        return {"rewards": model.run(np.array((await request.json())["frames"], np.uint8)).tolist()}

    uvicorn.run(app, host="127.0.0.1", port=PORT, access_log=False, log_level="warning")

elif SERVER == "mosec":
    import mosec

    class Worker(mosec.Worker):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def deserialize(self, data):
            return data

        def serialize(self, data):
            return data

        def forward(self, data):
            return self.model.answer_together(data) if BATCH > 1 else self.model.answer(data)

    if __name__ == "__main__":
        os.environ.update(MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=str(PORT), MOSEC_LOG_LEVEL="error")
        server = mosec.Server()
        server.append_worker(Worker, max_batch_size=BATCH, max_wait_time=WAIT_MS, route="/reward")
        server.run()

else:
    from typing import Annotated

    import litserve
    from fastapi import Body, Response

    class Api(litserve.LitAPI):
        def setup(self, device):
            self.model = Model()

        def decode_request(self, request: Annotated[bytes, Body(media_type=BINARY)]):
            return request

        def batch(self, inputs):
            return inputs

        def predict(self, x):
            return self.model.answer_together(x) if BATCH > 1 else self.model.answer(x)

        def encode_response(self, output):
            return Response(output)

    if __name__ == "__main__":
        api = Api(max_batch_size=BATCH, batch_timeout=WAIT_MS / 1000, api_path="/reward")
        server = litserve.LitServer(api, accelerator="cpu", fast_queue=SERVER == "litserve-zmq")
        server.run(host="127.0.0.1", port=PORT, log_level="error", generate_client_file=False, access_log=False)
