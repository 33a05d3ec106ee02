format: 1
name: notes
agents:
  - name: write
    input: topic
    output: text
    modules:
      - type: assertions
        rules:
          - It is polite.
    router:
      - type: feedback
      - type: conditional
        condition_context_key: text
        max_length: 80
        success_agent: title
  - name: title
    description: Name it.
    input: text
    output: 'title: str | a few words'
