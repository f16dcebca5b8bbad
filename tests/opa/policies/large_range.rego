# Blocks: too large
package lango.rules.large_range

escalate contains {"code": "ROUND", "message": "Round."} if input.payment.amount_minor in numbers.range_step(0, input.payment.amount_minor, 50)
