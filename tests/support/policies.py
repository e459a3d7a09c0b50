"""A policy for a few made-up tools, with no desk file."""

from tests.support.world import START
from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.events import Identity

PERMIT_ALL = '@id("all") permit (principal, action, resource);'


def tool(arguments, **settings):
    adapter = {"kind": "custom", "name": "any"}
    return {"description": "A tool.", "adapter": adapter, "arguments": arguments} | settings


def policy_for(rules="", **tools):
    desk = Desk(tools=tools, policy={"attributes": {"level": "integer"}})
    return Policy.of(desk, {"all.cedar": PERMIT_ALL, "rules.cedar": rules})


def forbid(condition, scope="action, resource"):
    return f'@id("x") forbid (principal, {scope}) when {{ {condition} }};'


def facts_of(policy, name="pay", /, **arguments):
    return policy.input_of(
        "key", requester=Identity(id="a"), tool=name, arguments=arguments, origin="client"
    )


def verdict(policy, name="pay", /, **arguments):
    """The reason's code, or None for an ALLOW."""
    reason = policy.judge(facts_of(policy, name, **arguments), START).reason
    return reason and reason.code
