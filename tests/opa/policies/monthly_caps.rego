package lango.rules.monthly_caps

escalate contains {"code": "PAYEE_MONTH", "message": "Payee month."} if input.history.payee_month_minor + input.payment.amount_minor > 10000000

block contains {"code": "AGENT_WEEK", "message": "Agent week."} if input.history.agent_week_minor > 2800000
