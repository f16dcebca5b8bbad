name: An amount that is not exact money is refused
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    arguments: {amount: -1, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [INVALID_AMOUNT], executions: 0}
  - call: sandbox_pay
    arguments: {amount: 10.005, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [INVALID_AMOUNT], executions: 0}
