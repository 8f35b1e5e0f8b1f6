"""How fast 720p video is written, and how far `detect` falls behind a stream that is too fast."""

import http.server
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
from setups import SHARED, describe_machine

import yolojax
from yolojax.media.video_writer import video_writer

FRAMES, STREAM_RATE, SECONDS, SECONDS_TO_THE_CUT = 100, 100, 20, 8
PHOTO = cv2.resize(cv2.imread(str(min(SHARED.glob("data/coco64/obj/*.jpg")))), (1600, 720))
BITS, BLOCK = 16, 32


def frames_a_second(path: Path) -> float:
    """Of a photo that pans."""
    began = time.perf_counter()
    with video_writer(path, SimpleNamespace(name="", rate=25.0)) as write:
        for number in range(FRAMES):
            write(PHOTO[:, 3 * number : 3 * number + 1280], number / 25)
    return FRAMES / (time.perf_counter() - began)


class Camera(http.server.BaseHTTPRequestHandler):
    """Each frame shows its own number in black and white blocks."""

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=f")
        self.end_headers()
        frame, began, sent = PHOTO[:480, :640].copy(), time.monotonic(), self.server.sent
        while (now := time.monotonic()) < began + SECONDS_TO_THE_CUT:
            bits = (len(sent) >> np.arange(BITS) & 1).repeat(BLOCK)
            frame[:BLOCK, : BITS * BLOCK] = 255 * bits[:, None]
            content = cv2.imencode(".jpg", frame)[1].tobytes()
            head = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(content)
            sent.append(now)
            try:
                self.wfile.write(head + content + b"\r\n")
            except OSError:
                return
            time.sleep(max(now + 1 / STREAM_RATE - time.monotonic(), 0))

    def log_message(self, *_: object) -> None:
        pass


def lag(folder: Path) -> None:
    size = {"net.width": 640, "net.height": 480}
    weights = SHARED / "models/yolo-fastest-1.1.weights"
    model = yolojax.load(yolojax.export(None, weights, folder / "m.onnx", overrides=size).path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        server.sent, lags, memory = [], [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for found in model.track(f"http://127.0.0.1:{server.server_port}/", out=folder):
            bits = found.image[BLOCK // 2, BLOCK // 2 :: BLOCK, 0][:BITS] > 127
            lags.append(time.monotonic() - server.sent[bits @ 2 ** np.arange(BITS)])
            memory.append(psutil.Process().memory_info().rss / 1e6)
            if found.time > SECONDS:
                break
        print(f"{len(lags)} of {len(server.sent)} frames, at most {max(lags):.2f} s behind")
        print(
            f"memory: {memory[len(memory) // 3]:.0f} MB after a third, {memory[-1]:.0f} at the end"
        )
        server.shutdown()


if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as temporary:
        for ending in ("mp4", "webm", "avi"):
            print(f"{ending}: {frames_a_second(Path(temporary, f'out.{ending}')):.0f} frames/s")
        lag(Path(temporary))
