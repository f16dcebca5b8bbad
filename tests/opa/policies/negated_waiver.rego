package lango.rules.negated_waiver

waive_approval contains {"code": "NOT_LARGE", "message": "Not large."} if not input.payment.amount_minor > 45000

waive_approval contains {"code": "NOT_SALES", "message": "Not sales."} if not input.agent.claims.unit == "sales"
