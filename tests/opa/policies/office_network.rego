package lango.rules.office_network

waive_approval contains {"code": "OFFICE", "message": "Office."} if net.cidr_contains("10.0.0.0/8", input.agent.claims.ip)

block contains {"code": "OLD_CLIENT", "message": "Old client."} if semver.compare(input.agent.claims.version, "2.0.0") < 0
