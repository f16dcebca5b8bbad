# Refused: cannot call rand.intn
package lango.rules.sampling

escalate contains {"code": "SAMPLE", "message": "Sample."} if rand.intn("sample", 10) == 0
