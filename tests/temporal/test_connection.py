"""What travels with a run besides its records: credentials, and the caller's trace."""

import asyncio
import ssl
import subprocess
from contextlib import suppress
from dataclasses import replace

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.needs import need

from flock import Flock, FlockAgent, FlockError
from flock.temporal import Worker
from flock.testing import ScriptedModel


def asker(**options):
    return Flock(model=ScriptedModel([{"answer": "yes"}]), agents=[FlockAgent("ask", output="answer")], **options)


async def pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


@pytest.fixture
async def tls_address(temporal_server, tmp_path):
    """The development server speaks no TLS, so this stands before it and demands a client certificate."""
    need("openssl")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = ["-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", key, "-out", certificate]
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(["openssl", "req", "-x509", *options, *extensions], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["h2"])
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    async def forward(reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", temporal_server.port)
        await asyncio.gather(pipe(reader, requests), pipe(replies, writer))

    proxy = await asyncio.start_server(forward, "127.0.0.1", ssl=context)
    yield f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    proxy.close()


async def test_tls_and_a_key_come_from_the_environment(tls_address, temporal, history, tmp_path, monkeypatch):
    await temporal.connect()
    monkeypatch.setenv("TEMPORAL_API_KEY", "key-0123456789")
    with pytest.raises(FlockError, match=r"cannot be used.*[cC]ertificate"):
        await asker(temporal=replace(temporal, address=tls_address)).run_async()
    for name, file in {"SERVER_CA_CERT": "certificate", "CLIENT_CERT": "certificate", "CLIENT_KEY": "key"}.items():
        monkeypatch.setenv(f"TEMPORAL_TLS_{name}_PATH", str(tmp_path / f"{file}.pem"))
    async with Worker(flock := asker(temporal=replace(temporal, address=tls_address))):
        result = await flock.run_async()
    assert result.answer == "yes"
    assert not any(b"key-0123" in event.SerializeToString() for event in (await history(result.run.id)).events)


async def test_the_spans_of_workers_join_the_callers_trace(on_temporal, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    async with on_temporal(asker()) as flock:
        await flock.run_async()
    call, step, run = exporter.get_finished_spans()
    assert [span.name.split()[0] for span in (call, step, run)] == ["chat", "invoke_agent", "invoke_workflow"]
    assert (call.parent.span_id, step.parent.span_id) == (step.context.span_id, run.context.span_id)
