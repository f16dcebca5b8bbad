name: A token that may only read cannot pay
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    scopes: ["payments:status"]
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [INSUFFICIENT_SCOPE], executions: 0, status: 403}
