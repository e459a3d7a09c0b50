"""The systems under comparison. Each is the desk's settings with something changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tidegate.decisions import LocalSettings, ProviderSettings
from tidegate.errors import InputError
from tidegate.models import prices_of
from tidegate.settings import Settings
from tidegate.settings.decision import ROUTE
from tidegate.settings.draft import DEFAULT, ChatModelSettings
from tidegate.settings.evaluation import BASELINE, DESCRIBED, TRAINED, System
from tidegate.settings.prices import Price


@dataclass(frozen=True, slots=True)
class Candidate:
    """`priced_as` is the hosted model whose rates stand in for those of a local one."""

    name: str
    description: str
    settings: Settings
    priced_as: str | None

    @property
    def is_baseline(self) -> bool:
        return self.name == BASELINE


def candidates(desk: Settings, names: Sequence[str] = ()) -> list[Candidate]:
    """The named systems, or all that the desk can make, with the baseline first."""
    providers = desk.decision.providers
    systems = {
        BASELINE: System(description="Rules, then everything to the chat model"),
        DESCRIBED: System(
            description="Rules, then a decision model that is given described options",
            providers=tuple(map(_untrained, providers)),
        ),
    }
    if any(map(_is_trained, providers)):
        systems[TRAINED] = System(
            description="Rules, then the trained local model",
            providers=tuple(sorted(providers, key=_is_trained, reverse=True)),
        )
    systems |= desk.evaluation.systems
    for name in names:
        if name == TRAINED and name not in systems:
            raise InputError(f"The system {name} needs a local provider with questions.{ROUTE}.")
        if name not in systems:
            raise InputError(f"There is no system {name!r}. Use one of {', '.join(systems)}.")
    return [_candidate(desk, n, each) for n, each in systems.items() if n in names or not names]


def chat_models(settings: Settings) -> dict[str, ChatModelSettings]:
    """By the names that the draft stage knows them by, and with no other key of their section."""
    draft = settings.draft
    named = {DEFAULT: draft, **(draft.model_choice.models if draft.model_choice else {})}
    fields = set(ChatModelSettings.model_fields)
    return {
        name: ChatModelSettings(**each.model_dump(include=fields)) for name, each in named.items()
    }


def _is_trained(provider: ProviderSettings) -> bool:
    return isinstance(provider, LocalSettings) and ROUTE in provider.questions


def _untrained(provider: ProviderSettings) -> ProviderSettings:
    """The guards keep their examples, so that only the routing differs."""
    if not isinstance(provider, LocalSettings):
        return provider
    others = {name: source for name, source in provider.questions.items() if name != ROUTE}
    return provider.model_copy(update={"questions": others})


def _candidate(desk: Settings, name: str, system: System) -> Candidate:
    def given(*fields: str) -> dict[str, Any]:
        return {key: value for key in fields if (value := getattr(system, key)) is not None}

    decision = desk.decision.model_copy(update=given("providers", "guards"))
    routing = desk.routing.model_copy(update=given("instructions", "options", "margin"))
    if "lookup" in routing.options and not desk.lookups:
        raise InputError(f"The system {name} offers lookup, and the desk has no lookup section.")
    if name == BASELINE:
        routing = routing.model_copy(update={"options": {"draft": "", **routing.options}})
    asks_another = decision.providers != desk.decision.providers or given("instructions", "options")
    if name == BASELINE or asks_another:
        # The desk's calibration names its own model, and would send all of another's to review.
        routing = routing.model_copy(update={"calibrated_for": None})
    draft = desk.draft.model_copy(update=dict(system.chat or {}))
    settings = desk.model_copy(update={"decision": decision, "routing": routing, "draft": draft})
    estimates = _estimates(settings)
    draft = draft.model_copy(update={"prices": (*draft.prices, *estimates)})
    return Candidate(
        name,
        system.description or "A system from the desk's settings",
        settings.model_copy(update={"draft": draft}),
        desk.evaluation.price_as if estimates else None,
    )


def _estimates(settings: Settings) -> list[Price]:
    """Hosted rates for each local chat model that the desk does not price itself."""
    prices, found = prices_of(settings), []
    for model in chat_models(settings).values():
        provider = "local" if model.embedded else model.provider_name
        is_local = model.embedded or not model.hosted
        if not is_local or prices.find(provider, "chat", model.model) in prices.overrides:
            continue
        vendor, _, name = settings.evaluation.price_as.partition("/")
        if (rate := prices.find(vendor, "chat", name)) is None:
            raise InputError(
                f"There is no price for the chat model {name!r} of {vendor!r}. "
                "Change evaluation.price_as, or add the model under draft.prices."
            )
        # No cache rate: what a local server finds in its prompt cache says nothing of a vendor's.
        rates = {"input": rate.input, "output": rate.output}
        found.append(Price(provider=provider, api="chat", model=model.model, **rates))
    return found
