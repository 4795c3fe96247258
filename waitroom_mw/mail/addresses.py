"""Mail addresses as people type them."""

import unicodedata
from email.headerregistry import Address

from email_validator import EmailNotValidError, validate_email

from waitroom_mw.runtime import options

LONGEST = 254


def recipient(typed: object) -> str:
    """One address in its one spelling. Raises ValueError with the cause."""
    if not isinstance(typed, str) or len(typed) > 2 * LONGEST:
        raise ValueError(f"Give one address of up to {LONGEST} characters.")
    # NFKC undoes the full-width letters of a Japanese or Korean keyboard.
    text = unicodedata.normalize("NFKC", typed).strip().lower()
    if "=?" in text:  # valid, but a mail header would read it as an encoded word
        raise ValueError("An address cannot contain '=?'.")
    found = validate_email(text, check_deliverability=False, allow_smtputf8=False, test_environment=True)
    return found.ascii_email or found.normalized


def mailbox(address: str) -> str:
    """The same for the spellings that large providers deliver to one person: with dots, or a +tag."""
    local, _, domain = address.rpartition("@")
    return f"{local.partition('+')[0].replace('.', '')}@{domain}"


def sender(given: object) -> Address:
    name, _, address = str(given).strip().removesuffix(">").rpartition("<")
    try:
        found = validate_email(address.strip(), check_deliverability=False, test_environment=True)
        return Address(name.strip().strip('"'), addr_spec=found.ascii_email or found.normalized)
    except (EmailNotValidError, ValueError) as error:
        raise options.bad("sender", given, f'use one such as "Shop <line@shop.example>". {error}') from None
