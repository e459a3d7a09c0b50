import asyncio
from contextlib import suppress

import pytest

from tests.support.clocks import LONG, timed_out
from tests.support.decision_cases import (
    PATIENT,
    QUESTIONS,
    ROUTE,
    SPAM,
    Fake,
    answer_all,
    ask,
    hang,
    kinds,
)
from tidegate.decisions import (
    Decider,
    FailureKind,
    Image,
    Listener,
    ProviderError,
    ScriptedProvider,
    Usage,
)
from tidegate.errors import InputError, TidegateError

ONE = {"spam": SPAM}


def busy(**more):
    return ProviderError(FailureKind.CAPACITY, "Busy.", "Wait.", transient=True, **more)


async def test_the_deadline_and_the_bound_hold_for_a_provider_that_ignores_cancellation():
    release = asyncio.Event()

    async def stubborn(request):
        while not release.is_set():
            with suppress(asyncio.CancelledError):
                await release.wait()
        return await answer_all(request)

    async with Decider(provider := Fake(stubborn), concurrency=1, timeout=LONG) as decider:
        late = await timed_out(decider.decide("a", ONE), once=lambda: provider.requests)
        crowded = asyncio.create_task(decider.decide("b", ONE))
        for _ in range(20):  # Turns of the loop, in which it comes to wait for the slot.
            await asyncio.sleep(0)
        crowded = await timed_out(crowded, once=lambda: True)
        release.set()
        recovered = await decider.decide("c", ONE, timeout=PATIENT)
    assert (kinds(late), late.calls[0].failure) == ({"spam": "timeout"}, "timeout")
    assert (kinds(crowded), crowded.calls) == ({"spam": "capacity"}, ())
    assert not recovered.failures


@pytest.mark.parametrize(("wanted", "expected"), [(None, 3), (7, 7)])
async def test_concurrency_is_the_deciders_unless_the_provider_states_its_own(wanted, expected):
    running, peaks, full = set(), [], asyncio.Event()

    async def count(request):
        running.add(request.text)
        peaks.append(len(running))
        if len(running) == expected:
            asyncio.get_running_loop().call_later(0.02, full.set)
        await full.wait()
        running.remove(request.text)
        return await answer_all(request)

    async with Decider(Fake(count, concurrency=wanted), concurrency=3, timeout=PATIENT) as decider:
        responses = await asyncio.gather(*(decider.decide(str(n), ONE) for n in range(20)))
    assert max(peaks) == expected
    assert not any(response.failures for response in responses)


async def test_cancelling_a_request_cancels_its_call_and_frees_the_slot():
    entered = asyncio.Event()

    async def enter(request):
        entered.set()
        await hang(request)

    async with Decider(Fake(enter, answer_all), concurrency=1, timeout=PATIENT) as decider:
        task = asyncio.create_task(decider.decide("a", ONE))
        await entered.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not (await decider.decide("b", ONE)).failures


async def test_only_the_failed_questions_go_to_the_next_provider():
    first = ScriptedProvider({"spam": 0.1, "urgency": {"failure": "unavailable"}})
    response = await ask([first, Fake(chat=True), unused := Fake()])
    sources = {name: answer.source.provider for name, answer in response.answers.items()}
    assert sources == {"urgency": "fake", "spam": "scripted", "route": "fake"}
    assert [(call.provider, call.questions, call.chat) for call in response.calls] == [
        ("scripted", ("urgency", "spam"), False),
        ("fake", ("urgency", "route"), True),
    ]
    assert (response.usage, unused.requests) == (Usage(10, 1), [])


@pytest.mark.parametrize("verdict", ["no_option_fits", "inconclusive", "refused"])
async def test_a_verdict_on_the_input_is_final_unless_configured(verdict):
    first = ScriptedProvider({"spam": {"failure": verdict}})
    assert kinds(await ask([first, Fake()], ONE)) == {"spam": verdict}
    assert kinds(await ask([first, Fake()], ONE, fallback_on=[FailureKind(verdict)])) == {}


@pytest.mark.parametrize(("own", "overall"), [(None, 2 * LONG), (LONG, 100 * LONG)])
async def test_a_hung_provider_leaves_time_for_its_fallback(own, overall):
    hung = Fake(hang, timeout=own)
    asking = ask([hung, Fake(name="second")], ONE, timeout=overall)
    response = await timed_out(asking, once=lambda: hung.requests)
    assert [call.failure for call in response.calls] == ["timeout", None]
    assert response["spam"].source.provider == "second"


async def test_a_fallback_that_cannot_take_a_question_does_not_hide_the_real_failure():
    response = await ask([Fake(busy()), Fake(max_options=2)], {"route": ROUTE})
    assert kinds(response) == {"route": "capacity"}


async def test_a_named_model_goes_to_the_first_provider_only():
    async with Decider([Fake(busy()), Fake(name="second")], timeout=PATIENT) as decider:
        response = await decider.decide("a", ONE, model="special")
    assert [call.model for call in response.calls] == ["special", "second-1"]


async def test_each_retry_is_a_call_and_unknown_usage_stays_unknown():
    response = await ask(Fake(busy(), answer_all, retries=3), ONE)
    assert [(call.failure, call.usage) for call in response.calls] == [
        ("capacity", Usage()),
        (None, Usage(10, 1)),
    ]
    assert (response.usage.input_tokens, kinds(response)) == (None, {})


@pytest.mark.parametrize(
    ("error", "calls"),
    [
        (busy(), 2),
        (busy(retry_after=PATIENT * 2), 1),
        (ProviderError(FailureKind.CAPACITY, "For good."), 1),
    ],
)
async def test_retries_stop_at_their_count_the_deadline_or_a_permanent_error(error, calls):
    response = await ask(Fake(error, retries=1), ONE)
    assert (len(response.calls), kinds(response)) == (calls, {"spam": "capacity"})


async def test_split_calls_fail_apart():
    response = await ask(Fake(answer_all, busy(), answer_all, questions_per_call=1))
    assert sorted(call.questions for call in response.calls) == sorted((x,) for x in QUESTIONS)
    assert kinds(response) == {"spam": "capacity"}


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (KeyError("x"), "unavailable"),
        (asyncio.CancelledError(), "unavailable"),
        ({}, "unparseable"),
    ],
)
async def test_a_providers_bug_is_a_failure(step, kind):
    assert kinds(await ask(Fake(step), ONE)) == {"spam": kind}


@pytest.mark.parametrize(
    ("can", "name", "remedy"),
    [
        ({"images": False}, "spam", "no images. Leave them out"),
        ({"max_options": 2}, "route", "2 options, not 3. Group"),
        ({"max_levels": 2}, "urgency", "2 levels, not 3. Merge"),
        ({"kinds": frozenset({"choice"})}, "spam", "Ask it as choice"),
        ({"max_input_characters": 3}, "spam", "Shorten"),
    ],
)
async def test_preflight_refuses_with_the_remedy_and_nothing_is_called(can, name, remedy):
    provider, images = Fake(**{"images": True, **can}), [Image(b"png")]
    questions = {name: QUESTIONS[name]}
    with pytest.raises(InputError, match=remedy):
        Decider(provider).preflight(questions, "text", images=images)
    Decider([provider, Fake(images=True)]).preflight(questions, "text", images=images)
    response = await Decider(provider).decide("text", questions, images=images)
    assert (kinds(response), provider.requests) == ({name: "unsupported"}, [])


class SlowStart(Fake):
    def __init__(self):
        super().__init__()
        self.loaded, self.starts = asyncio.Event(), 0

    async def start(self):
        self.starts += 1
        await self.loaded.wait()


async def test_a_slow_start_misses_one_deadline_and_is_not_begun_again():
    decider = Decider(provider := SlowStart())
    early = await timed_out(decider.decide("a", ONE, timeout=LONG), once=lambda: provider.starts)
    provider.loaded.set()
    later = await decider.decide("a", ONE, timeout=PATIENT)
    assert "Decider.start()" in early["spam"].remedy
    assert (kinds(later), provider.starts) == ({}, 1)


class BrokenStart(Fake):
    broken = True

    async def start(self):
        if self.broken:
            raise InputError("No model in that folder.")


async def test_a_failed_start_raises_from_start_and_closes_the_providers():
    providers = [Fake(), BrokenStart()]
    with pytest.raises(InputError, match="No model"):
        await ask(providers)
    assert all(provider.closed for provider in providers)


async def test_a_failed_lazy_start_is_a_failure_and_is_tried_again(monkeypatch):
    monkeypatch.setattr("tidegate.decisions.lane.RESTART_SECONDS", 0)
    decider = Decider(provider := BrokenStart(), timeout=PATIENT)
    assert "No model" in (await decider.decide("a", ONE))["spam"].cause
    provider.broken = False
    assert not (await decider.decide("a", ONE)).failures


async def test_closing_ends_running_and_queued_requests_without_another_call():
    first, fallback = Fake(hang), Fake()
    decider = Decider([first, fallback], concurrency=1, timeout=PATIENT)
    requests = asyncio.gather(decider.decide("a", ONE), decider.decide("b", ONE))
    while not first.requests:  # noqa: ASYNC110
        await asyncio.sleep(0)
    await decider.aclose()
    assert [kinds(response) for response in await requests] == [{"spam": "unavailable"}] * 2
    assert (len(first.requests), fallback.requests) == (1, [])


async def test_a_closed_decider_says_so():
    decider = Decider(Fake())
    await decider.aclose()
    with pytest.raises(TidegateError, match="closed"):
        await decider.decide("a", ONE)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf")])
async def test_a_timeout_must_be_a_real_wait(timeout):
    with pytest.raises(InputError, match="timeout"):
        await Decider(Fake()).decide("a", ONE, timeout=timeout)


async def test_listeners_hear_both_ends_and_a_broken_one_changes_nothing(caplog):
    heard = []

    class Broken(Listener):
        def on_request(self, request):
            raise ValueError(request.text)

    class Hears(Listener):
        def on_request(self, request):
            heard.append(request.text)

        def on_response(self, request, response):
            heard.append(response)

    response = await ask(Fake(), input="my words", listeners=[Broken(), Hears()])
    assert (heard, kinds(response)) == (["my words", response], {})
    assert "Broken raised ValueError" in caplog.text
    assert "my words" not in caplog.text
