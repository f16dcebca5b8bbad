name: A repeated key replays, and with other arguments conflicts
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0, replayed: true}
  - call: sandbox_pay
    arguments: {amount: 600, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [IDEMPOTENCY_CONFLICT], executions: 0}
