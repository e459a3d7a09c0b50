"""Questions and a programmable provider for the tests of `tidegate.decisions`."""

import asyncio

from tidegate.decisions import (
    Capabilities,
    Choice,
    Decider,
    DeciderSettings,
    Provider,
    RawAnswer,
    Reply,
    Scale,
    Usage,
    YesNo,
    build_decider,
)

SPAM = YesNo(instructions="Is it spam?", yes_when="It advertises", no_when="It asks for help")
ROUTE = Choice(
    instructions="Which team should take it?",
    options={"billing": "Charges and refunds", "account": None, "shipping": "Parcels"},
)
URGENCY = Scale(instructions="How urgent is it?", levels=("Can wait", "This week", "Today"))
QUESTIONS = {"urgency": URGENCY, "spam": SPAM, "route": ROUTE}
PRIVATE = "zebra-marmalade"
# Long enough that a loaded machine never reaches it.
PATIENT = 120


class Fake(Provider):
    """Does each of `steps` in turn and then keeps to the last. With none, it answers."""

    def __init__(self, *steps, name="fake", retries=0, timeout=None, **capabilities):
        self.name, self.model, self.retries, self.timeout = name, f"{name}-1", retries, timeout
        self.capabilities = Capabilities(**capabilities)
        self.steps = list(steps) or [answer_all]
        self.requests = []
        self.closed = False

    async def answer(self, request):
        self.requests.append(request)
        step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        if isinstance(step, BaseException):
            raise step
        return await step(request) if callable(step) else step

    async def aclose(self):
        self.closed = True


async def answer_all(request):
    answers = [
        (name, RawAnswer(question.kind, probabilities={question.outcomes[0]: 1.0}))
        for name, question in request.questions.items()
    ]
    return Reply(answers, usage=Usage(10, 1))


async def hang(request):
    await asyncio.Event().wait()


async def ask(providers, questions=QUESTIONS, input="Where is my parcel?", **options):
    async with Decider(providers, **{"timeout": PATIENT, **options}) as decider:
        return await decider.decide(input, questions)


def configured(*providers, base_dir=".", **settings):
    settings = {"providers": providers, "timeout_seconds": PATIENT, **settings}
    return build_decider(DeciderSettings.model_validate(settings), base_dir)


def kinds(response):
    return {name: failure.kind for name, failure in response.failures.items()}
