"""Solves a small problem: a model writes code, the sandbox tests it, and the model mends what fails."""

from flock.conversation import CodeTester, DirectCodingFlow, FlowAPIModel, code_writer

problem = {
    "id": "vowels",
    "problem_description": "Write a function count_vowels(text) that counts the vowels a, e, i, o, u in either case.",
    "public_tests": ['assert count_vowels("flock") == 1', 'assert count_vowels("EAGLE") == 3'],
    "hidden_tests": ['assert count_vowels("") == 0', 'assert count_vowels("Queueing") == 5'],
}

coder, tester = code_writer(), CodeTester()
flow = DirectCodingFlow({"code_agent": coder, "code_fixing_agent": coder, "code_testing_agent": tester})

if __name__ == "__main__":
    [state] = FlowAPIModel(flow).run([problem])
    code = state["code"]["value"]
    print(code)
    print("Came from:", " → ".join(message.message_type for message in state.trace("code")))
    print("Passes the hidden tests:", tester.test(code, problem, hidden=True)["all_tests_passed"])
