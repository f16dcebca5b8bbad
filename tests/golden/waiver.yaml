name: A rule waives approval for small payments only
rules: |
  package lango.rules.trajectory_petty_cash

  waive_approval contains {"code": "PETTY_CASH", "message": "Up to 100 KES."} if input.payment.amount_minor <= 10000
steps:
  - call: sandbox_pay
    arguments: {amount: 100, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
  - call: sandbox_pay
    arguments: {amount: 101, currency: KES, payee: "+254712345678", idempotency_key: invoice-2}
    expect: {decision: escalate, state: held, codes: [APPROVAL_REQUIRED], executions: 0}
