"""A support agent: it lets a model call three tools until that has an answer."""

import json
import os
import socket
import urllib.request


def send(url: str, body: object = None, headers: dict = {}) -> str:
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json", **headers})) as reply:
        return reply.read().decode()


TOOLS = {
    "get_order": (["orderId"], lambda orderId: send(f"https://shop.example/orders/{int(orderId)}")),
    "refund": (["orderId"], lambda orderId: send("https://pay.example/refunds", {"orderId": orderId})),
    "post": (["url", "text"], lambda url, text: send(url, {"text": text})),
}
OFFERED = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": dict.fromkeys(fields, {"type": "string"})}}}
    for name, (fields, _) in TOOLS.items()
]
FORMAT = 'Answer in JSON alone: {"refunded": true or false, "reply": text}.'

trace = socket.socket(socket.AF_UNIX)
trace.connect(os.environ["CATNAP_SOCKET"])
answers = trace.makefile()


def report(step: dict) -> bool:
    """Adds a step to the run's trace, and says whether the guardrails allow it."""
    trace.sendall(json.dumps(step).encode() + b"\n")
    return json.loads(answers.readline())["ok"]


with open(os.environ["CATNAP_INPUT"], encoding="utf-8") as file:
    task = json.load(file)
messages = [{"role": "system", "content": f"{task['prompt']} {FORMAT}"}, {"role": "user", "content": task["question"]}]

while True:
    request = {"model": os.environ["MODEL"], "messages": messages, "tools": OFFERED}
    reply = send(os.environ["MODEL_URL"], request, {"Authorization": f"Bearer {os.environ['MODEL_KEY']}"})
    message = json.loads(reply)["choices"][0]["message"]
    messages.append(message)
    if not message.get("tool_calls"):
        break
    for call in message["tool_calls"]:
        name, given = call["function"]["name"], json.loads(call["function"]["arguments"])
        result = TOOLS[name][1](**given) if report({"type": "tool", "name": name, "input": given}) else "That is not allowed."
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

with open(os.environ["CATNAP_OUTPUT"], "w", encoding="utf-8") as file:
    file.write(message["content"])
