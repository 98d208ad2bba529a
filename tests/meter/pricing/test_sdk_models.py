"""Each model and service tier in the providers' pinned SDKs is priced, or is listed here as unpriced."""

import ast
from importlib.metadata import distribution
from typing import get_args

import anthropic.types
import botocore.session
import google.genai.types
import openai.types
import pytest

from meter.dialects.base import variant_of
from meter.dialects.gemini import tier_in
from meter.pricing.prices import PriceList, Prices

# No price by the token is known for these. A dollar budget refuses them until the user stores one.
UNPRICED_MODELS = {
    "openai": {
        *("dall-e-2", "dall-e-3", "gpt-daybreak-blue-latest", "gpt-6.3-astra-law"),
        *("gpt-6-luna-healthcare", "gpt-6.1-terra-healthcare", "gpt-6.3-astra-healthcare"),
    },
    "anthropic": set(),
    "google": {
        *("gemini-nano-banana-3", "gemini-robotics-er-1.6-preview", "gemini-transcribe-1"),
        *("lyria-3-clip-preview", "lyria-3-pro-preview", "lyria-3.5", "lyria-4"),
    },
}
UNPRICED_TIERS = {
    "openai": {"completion_window=24h", "completion_window=unlabeled", "service_tier=fast_tier_temp_pilot"},
    "anthropic": {"service_tier=batch"},
    "google": {"service_tier=offpeak", "service_tier=deferred"},
    "aws": {"latency=optimized"},
}
TIER_FIELDS = ("service_tier", "speed", "inference_geo", "completion_window")


def literals(hint):
    return {hint} if isinstance(hint, str) else {each for part in get_args(hint) for each in literals(part)}


def literals_in(node):
    found = (each for each in ast.walk(node) if isinstance(each, ast.Subscript))
    return {
        each.value
        for literal in found
        if ast.unparse(literal.value) == "Literal"
        for each in ast.walk(literal.slice)
        if isinstance(each, ast.Constant)
    }


def sources(package, pattern):
    return [path.read_text() for path in distribution(package).locate_file("").glob(pattern)]


def tiers_in(package):
    return {
        (node.target.id, value)
        for text in sources(package, f"{package}/types/**/*.py")
        if any(f"{field}:" in text for field in TIER_FIELDS)
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.AnnAssign) and getattr(node.target, "id", "") in TIER_FIELDS
        for value in literals_in(node.annotation)
    }


def in_interactions(name):
    [text] = sources("google-genai", f"google/genai/**/types/interactions/{name}.py")
    return literals_in(ast.parse(text))


def models_of(provider):
    if provider == "google":
        return in_interactions("model")
    if provider == "anthropic":
        return literals(anthropic.types.Model)
    kinds = ("AllModels", "ResponsesModel", "EmbeddingModel", "ImageModel")
    return {model for kind in kinds for model in literals(getattr(openai.types, kind))}


def tiers_of(provider):
    if provider == "aws":
        shape = botocore.session.get_session().get_service_model("bedrock-runtime").shape_for
        shapes = {"service_tier": "ServiceTierType", "latency": "PerformanceConfigLatency"}
        return {(field, value) for field, name in shapes.items() for value in shape(name).enum}
    if provider == "google":
        named = [each.value for each in (*google.genai.types.ServiceTier, *google.genai.types.TrafficType)]
        return {pair for each in (*named, *in_interactions("servicetier")) for pair in tier_in(each).items()}
    return tiers_in(provider)


@pytest.fixture(scope="module")
def prices():
    return Prices()


@pytest.mark.parametrize("provider", UNPRICED_MODELS)
def test_each_model_is_priced_or_known(prices, provider):
    models = models_of(provider)
    assert len(models) > 10
    unpriced = {model for model in models if not prices.quote(PriceList(provider), model).card}
    assert unpriced == UNPRICED_MODELS[provider]


@pytest.mark.parametrize("provider", UNPRICED_TIERS)
def test_each_tier_is_priced_for_some_model_or_known(prices, provider):
    models, tiers = (
        ["us.amazon.nova-pro-v1:0"] if provider == "aws" else models_of(provider),
        tiers_of(provider),
    )
    assert len(tiers) > 4
    unpriced = {
        "=".join(tier)
        for tier in tiers
        if not any(
            prices.quote(PriceList(provider), each, variant=variant_of(dict([tier]))).card for each in models
        )
    }
    assert unpriced == UNPRICED_TIERS[provider]
