"""A target that refuses connections, with the real stages on the real broker."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.pipeline import operation


def test_writes_outwait_a_closed_port_and_a_restart_and_then_land_once(pipeline):
    landed = []

    class Target(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            landed.append(self.headers["Idempotency-Key"])
            self.send_response(204)
            self.end_headers()

    def attempts():
        entries = [record.entry for record in pipeline.events("audit")]
        return sum('"kind":"dispatch"' in entry for entry in entries)

    # A port that is bound refuses connections until it listens.
    with HTTPServer(("127.0.0.1", 0), Target, bind_and_activate=False) as target:
        target.server_bind()
        adapter = {"url": f"http://127.0.0.1:{target.server_port}/cancel"}
        retry = {"backoff": "10ms", "max_backoff": "50ms"}
        pipeline.configure(tools={"cancel_shipment": {"adapter": adapter, "retry": retry}})
        others = pipeline.start("intake", "router", "gateway", wait=False)
        dispatcher = pipeline.start("dispatcher")
        pipeline.until_ready(others)
        pipeline.send(*(operation(f"r-{n}", "cancel_shipment", order_id="1842") for n in range(3)))
        pipeline.until(lambda: attempts() > 3 * 10)
        assert pipeline.stop(dispatcher) == 0

        target.server_activate()
        threading.Thread(target=target.serve_forever, daemon=True).start()
        pipeline.start("dispatcher")
        results = pipeline.finals(3)
        target.shutdown()
    assert [result.status for result in results] == ["completed"] * 3
    assert sorted(landed) == sorted(result.calls[0].dedup_key for result in results)
