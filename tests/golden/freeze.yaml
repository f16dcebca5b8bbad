name: A freeze stops payments, and not reads
steps:
  - mandate: {total: "9,000 KES"}
  - freeze: true
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [FROZEN], executions: 0}
  - call: sandbox_quote
    arguments: {amount: 100}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0}
  - freeze: false
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
