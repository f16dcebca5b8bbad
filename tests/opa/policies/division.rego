# Blocks: a division by zero
package lango.rules.division

escalate contains {"code": "SHARE", "message": "Share."} if input.payment.amount_minor / input.history.agent_today_minor >= 1
