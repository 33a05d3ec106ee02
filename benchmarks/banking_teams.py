"""Which of the triage example's teams should take each of Banking77's intents.

The intents were labelled by PolyAI (Casanueva et al., 2020). Their grouping into teams is model-labelled.
"""

_INTENTS = {
    "cards": """activate_my_card card_about_to_expire card_acceptance card_arrival card_delivery_estimate card_linking
        card_not_working card_swallowed change_pin compromised_card contactless_not_working disposable_card_limits
        get_disposable_virtual_card get_physical_card getting_spare_card getting_virtual_card lost_or_stolen_card
        order_physical_card pin_blocked virtual_card_not_working visa_or_mastercard""",
    "payments": """Refund_not_showing_up atm_support card_payment_fee_charged card_payment_not_recognised
        cash_withdrawal_charge cash_withdrawal_not_recognised declined_card_payment declined_cash_withdrawal
        direct_debit_payment_not_recognised extra_charge_on_statement pending_card_payment pending_cash_withdrawal
        request_refund reverted_card_payment? transaction_charged_twice wrong_amount_of_cash_received""",
    "transfers": """apple_pay_or_google_pay automatic_top_up balance_not_updated_after_bank_transfer
        balance_not_updated_after_cheque_or_cash_deposit beneficiary_not_allowed cancel_transfer declined_transfer
        failed_transfer pending_top_up pending_transfer receiving_money top_up_by_bank_transfer_charge
        top_up_by_card_charge top_up_by_cash_or_cheque top_up_failed top_up_limits top_up_reverted topping_up_by_card
        transfer_fee_charged transfer_into_account transfer_not_received_by_recipient transfer_timing verify_top_up""",
    "currency": """card_payment_wrong_exchange_rate exchange_charge exchange_rate exchange_via_app
        fiat_currency_support supported_cards_and_currencies wrong_exchange_rate_for_cash_withdrawal""",
    "account": """age_limit country_support edit_personal_details lost_or_stolen_phone passcode_forgotten
        terminate_account unable_to_verify_identity verify_my_identity verify_source_of_funds why_verify_identity""",
}
TEAM_OF = {intent: team for team, intents in _INTENTS.items() for intent in intents.split()}
