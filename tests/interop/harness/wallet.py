"""Signs payments with the official x402 client, under a throwaway key and with no network."""

from unittest.mock import Mock, patch

from eth_account import Account
from x402 import x402ClientSync
from x402.extensions.eip2612_gas_sponsoring.client import sign_eip2612_permit
from x402.mechanisms.evm.exact import register_exact_evm_client
from x402.mechanisms.evm.signers import EthAccountSigner
from x402.mechanisms.evm.upto import UptoEvmClientScheme
from x402.schemas.helpers import parse_payment_required

from .answers import Json
from .seller import Chain


def sign(challenge: Json) -> Json:
    """Returns what the library would put in `_meta["x402/payment"]`, with a new nonce each time."""
    offline = AssertionError("signing must not use the network")
    with patch("socket.socket.connect", side_effect=offline), patch("socket.getaddrinfo", side_effect=offline):
        payload = _client.create_payment_payload(parse_payment_required(challenge))
    return payload.model_dump(mode="json", by_alias=True, exclude_none=True)


def sign_allowance(chain: Chain, millionths: int) -> Json:
    """The library's EIP-2612 approval of Permit2. The token's nonce, which it would read from the chain, is 0."""
    signer = Mock(address=_signer.address, sign_typed_data=_signer.sign_typed_data, read_contract=Mock(return_value=0))
    chain_id = int(chain.caip2.removeprefix("eip155:"))
    signed = sign_eip2612_permit(signer, chain.asset, chain.asset_name, "2", chain_id, "99999999999", str(millionths))
    return signed.to_dict()


_signer = EthAccountSigner(Account.create())
_client = register_exact_evm_client(x402ClientSync(), _signer)
_client.register("eip155:*", UptoEvmClientScheme(_signer))
# The library's own cap on a payment would refuse before Lango could.
_client.set_spend_controls(False)
