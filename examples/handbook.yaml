# An imaginary bank's handbook: for each team and issue, the approved answer and typical messages (model-written).
cards:
  order:
    answer: You can order a plastic, spare or virtual card in the app, under Cards.
    messages:
      - How do I get a physical card?
      - Can I have a second card?
      - Where do I get a virtual card?
      - How do disposable cards work, and how many can I make?
      - My card expires soon.
      - Can I choose Visa or Mastercard?
  activate:
    answer: You can activate or link a card in the app, under Cards.
    messages: ["How do I activate my card?", "I found my card and want to link it to the app again."]
  delivery:
    answer: A new card arrives within 5 working days.
    messages: ["When will my card arrive?", "I am still waiting for my new card.", "How long does delivery take?"]
  lost or stolen:
    answer: Please freeze your card now in the app, and order a new one there.
    messages:
      - I lost my card.
      - My card was stolen.
      - I think someone has my card details. Can I freeze it?
      - The ATM kept my card.
  not working:
    answer: Please check in the app that your card is active and not frozen.
    messages: ["My card does not work.", "Contactless is not working.", "My virtual card was rejected."]
  pin:
    answer: You can see, change or unblock your PIN in the app, under Cards.
    messages: ["How do I change my PIN?", "My PIN is blocked after too many tries."]
  where to use:
    answer: Your card works wherever Visa or Mastercard is accepted.
    messages: ["Where can I use my card?", "Which shops accept this card?"]
payments:
  pending:
    answer: A purchase or a withdrawal can stay pending for up to 7 days.
    messages:
      - Why is my card payment still pending?
      - My cash withdrawal shows as pending.
      - My purchase has not gone through yet.
  refund:
    answer: Refunds come from the seller, and take up to 10 days to appear.
    messages: ["My refund is not on my statement.", "I want my money back for something I bought."]
  wrong charge:
    answer: Please tap the charge in the app and choose Dispute.
    messages:
      - There is a card payment that I did not make.
      - I was charged twice.
      - I do not recognise this direct debit.
      - Someone withdrew cash from my account, and it was not me.
      - The ATM gave me less cash than I asked for.
  fee:
    answer: Please tap the fee in the app to see what it was for.
    messages:
      - Why was I charged a fee for paying by card?
      - Why is there a fee for withdrawing cash?
      - What is this extra 1 pound charge on my statement?
  declined:
    answer: Please tap the payment in the app to see why it was declined.
    messages:
      - Why was my card payment declined?
      - The shop declined my card when I tried to pay.
      - The ATM would not give me any money.
      - The cash machine keeps declining my card.
      - My card payment was reverted and the money came back.
  find an atm:
    answer: You can use any ATM with the Visa or Mastercard sign.
    messages: ["Which ATMs can I use?", "Where can I withdraw cash?", "Which cash machines take this card?"]
transfers:
  not arrived:
    answer: A transfer takes up to 2 working days, or 5 from abroad.
    messages:
      - I sent money, but the recipient has not received it.
      - How long does a transfer take?
      - My transfer is still pending.
      - My balance has not changed after a bank transfer.
  deposit:
    answer: Cash and cheques reach your balance within 3 working days.
    messages: ["I deposited cash and it is not in my balance.", "Can I pay in a cheque?"]
  failed transfer:
    answer: Please check the recipient's details and your balance, then try again.
    messages: ["My transfer failed.", "Why was my transfer declined?", "Why is this beneficiary not allowed?"]
  cancel:
    answer: A sent transfer cannot be cancelled, so please ask the recipient to return it.
    messages: ["Can I cancel a transfer?", "I need to cancel a transaction that went to the wrong account."]
  add money:
    answer: You can add money by card, phone wallet or transfer in the app, under Top up.
    messages:
      - How do I top up with my credit card?
      - Can I top up with Apple Pay or Google Pay?
      - Can I set up automatic top-ups?
      - Is there a limit on top-ups?
      - How do I transfer money into my account?
      - Can my salary or a friend's money be paid into this account?
      - Can I receive my pay here in another currency?
      - Where is the verification code for my top-up card?
  failed top-up:
    answer: Your other bank has probably held the top-up, so please try another card.
    messages: ["My top-up failed.", "My top-up is still pending.", "Why was my top-up reverted?"]
  cost:
    answer: We charge nothing for transfers and top-ups, but the other bank may.
    messages: ["Why was I charged a fee for a transfer?", "What does it cost to top up by card?"]
currency:
  supported:
    answer: You can hold 30 currencies, which the app lists under Exchange.
    messages: ["Which currencies can I hold?", "Which cards and currencies do you accept for adding money?"]
  how to exchange:
    answer: Please open Exchange in the app, and choose the two currencies.
    messages: ["How do I exchange money?", "Can I change dollars to euros in the app?"]
  rate:
    answer: We use the market rate at the moment that a payment completes.
    messages:
      - How do you set your exchange rates?
      - The exchange rate on my purchase was wrong.
      - I got a bad rate when I withdrew foreign cash abroad.
  fee:
    answer: Exchanging is free on weekdays and costs 1% at weekends.
    messages: ["Is there a fee for exchanging currency?"]
account:
  open:
    answer: Anyone who is 18 or older and lives in Europe can open an account.
    messages:
      - How old must I be to open an account?
      - Can my children have an account?
      - Which countries do you support?
      - Can I get a card if I live outside the UK?
      - Are your cards available in the EU or the US?
  verification:
    answer: The law requires this check, so please upload your documents in the app, under Profile.
    messages:
      - Why must I verify my identity?
      - Which documents prove who I am?
      - The app will not accept my ID.
      - How do I check the source of my funds?
  change details:
    answer: You can change your details in the app, under Profile.
    messages: ["I have moved and need to change my address.", "How do I edit my personal details?"]
  close:
    answer: You can close your account in the app, under Profile.
    messages: ["I want to delete my account."]
  passcode:
    answer: You can reset your passcode on the sign-in screen.
    messages: ["I forgot my passcode.", "I cannot get into the app with my password."]
  lost phone:
    answer: Please sign in on our website and log that phone out.
    messages: ["I lost my phone.", "My phone was stolen, with the app on it."]
