import re
import sys

import aiohttp
import openai
import pytest

from tidegate.errors import MissingExtraError, TidegateError
from tidegate.local.chat_server import DEFAULT_MODEL, SMALL_MODEL, ChatServer, model_file


def test_the_converted_model_knows_what_the_original_does(chat_server):
    with openai.OpenAI(base_url=chat_server.base_url, api_key="none") as client:
        reply = client.chat.completions.create(
            model=chat_server.model,
            messages=[{"role": "user", "content": "What is the capital of France?"}],
            temperature=0,
            max_completion_tokens=16,
        )
    assert "Paris" in reply.choices[0].message.content
    assert reply.model == chat_server.model


async def test_the_prompt_shows_tools_calls_and_results(chat_server):
    function = {"name": "get_order", "arguments": '{"order_id": "7001"}'}
    request = {
        "tools": [{"type": "function", "function": {"name": "get_order", "description": "Look."}}],
        "messages": [
            {"role": "user", "content": "Where is order 7001?"},
            {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]},
            {"role": "tool", "content": "packed"},
        ],
    }
    url = chat_server.base_url.replace("/v1", "/apply-template")
    async with aiohttp.request("POST", url, json=request) as response:
        prompt = (await response.json())["prompt"]
    assert '"description": "Look."' in prompt
    assert '<tool_call>\n{"name": "get_order", "arguments": {"order_id": "7001"}}\n' in prompt
    assert "<tool_response>\npacked\n</tool_response>" in prompt


def test_a_cached_model_needs_no_hub(chat_server, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert model_file(chat_server.repository).is_file()


@pytest.mark.parametrize("repository", [DEFAULT_MODEL, SMALL_MODEL])
def test_the_hub_is_asked_for_one_commit(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEGATE_CACHE_DIR", str(tmp_path))
    revisions = []

    def download(repository, name, revision):
        revisions.append(revision)
        raise OSError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(TidegateError, match="Could not download"):
        model_file(repository)
    assert re.fullmatch("[0-9a-f]{40}", revisions[0])


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(MissingExtraError, match="'local' extra"):
        ChatServer().start()
