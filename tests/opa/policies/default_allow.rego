package lango.rules.default_allow

default trusted := false

trusted if "payer" in input.agent.claims.roles

trusted if input.agent.claims.unit == "finance"

block contains {"code": "UNTRUSTED", "message": "Untrusted."} if not trusted
