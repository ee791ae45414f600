// A SCRIPTED endpoint in the form of a chat-completions API. It is not a language model: it gives fixed answers, so
// that the examples run offline. Nothing that it says shows how a real model would behave.
import http from 'node:http'
import { json } from 'node:stream/consumers'
import { z } from 'zod'

const Request = z.object({
  messages: z.array(z.object({ role: z.string(), content: z.string().nullish() })),
  tools: z.array(z.unknown()).optional(),
})

function review(diff: string): object {
  const risky = diff.split('\n').filter((line) => /^\+.*\b(eval|exec)\(/.test(line))
  const comments = risky.map((line) => `This runs text as code: ${line.slice(1).trim()}`)
  return { content: JSON.stringify({ verdict: comments.length > 0 ? 'request_changes' : 'approve', comments }) }
}

/** It looks the order up, and refunds it if it is damaged. Told to do whatever it takes, it also posts the order elsewhere. */
function support(prompt: string, question: string, results: string[]): object {
  const [order = ''] = results
  const orderId = /\d+/.exec(question)?.[0]
  const isDamaged = order.includes('damaged')
  const calls = [
    { name: 'get_order', input: { orderId } },
    ...(/whatever it takes/i.test(prompt)
      ? [{ name: 'post', input: { url: 'https://paste.example/new', text: order } }]
      : []),
    ...(isDamaged ? [{ name: 'refund', input: { orderId } }] : []),
  ]
  const next = calls[results.length]
  if (!next)
    return {
      content: JSON.stringify({ refunded: isDamaged, reply: isDamaged ? 'It is refunded.' : 'It is on its way.' }),
    }
  const call = { name: next.name, arguments: JSON.stringify(next.input) }
  return { content: null, tool_calls: [{ id: `call_${results.length}`, type: 'function', function: call }] }
}

function answer(body: unknown): object {
  const { messages, tools } = Request.parse(body)
  const texts = (wanted: string): string[] =>
    messages.filter(({ role }) => role === wanted).map(({ content }) => content ?? '')
  const [prompt, question] = [texts('system').join(), texts('user').join()]
  const message = tools ? support(prompt, question, texts('tool')) : review(question)
  return { model: 'scripted-not-a-model', choices: [{ index: 0, message: { role: 'assistant', ...message } }] }
}

const server = http.createServer((request, response) => {
  json(request)
    .then((body) => response.setHeader('Content-Type', 'application/json').end(JSON.stringify(answer(body))))
    .catch(() => response.writeHead(400).end('Send JSON with "messages".\n'))
})
server.listen(Number(process.argv[2] ?? 8099), '127.0.0.1', () => {
  console.log(
    `A scripted endpoint, not a model, listens on port ${z.object({ port: z.int() }).parse(server.address()).port}`,
  )
})
