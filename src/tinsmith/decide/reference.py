"""The request that latency is measured on."""

from tinsmith.decide.heads import parse_heads

TEXT = (
    "From: dana@example.com\nSubject: Invoice approval\n\n"
    "Please approve the attached invoice by Friday so that we can pay the supplier."
)
HEADS = parse_heads(
    {
        "intent": ["fyi", "request", "approval", "complaint", "newsletter", "security_alert"],
        "urgency": ["low", "normal", "high", "critical"],
        "route": ["support", "billing", "legal", "security", "finance", "archive"],
    }
)
