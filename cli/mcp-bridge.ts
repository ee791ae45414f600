// Passes MCP's messages between stdio and the Worker, which has the tools.
import { type JSONRPCMessage, type RequestId, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { StdioServerTransport } from '@modelcontextprotocol/server/stdio'
import { messageOf } from '../protocol/errors.ts'
import { requireCredentials } from './credentials.ts'

const INTERNAL_ERROR = -32_603

export async function bridge(): Promise<void> {
  const { url, apiKey } = requireCredentials()
  const client = new StdioServerTransport()
  const requestInit = { headers: { Authorization: `Bearer ${apiKey}` } }
  const worker = new StreamableHTTPClientTransport(new URL(`${url}/mcp`), { requestInit })
  const unanswered = new Map<RequestId, AbortController>()

  function fail(id: RequestId, cause: string): void {
    const error = { code: INTERNAL_ERROR, message: `catnap at ${url} did not answer: ${cause}` }
    if (unanswered.delete(id)) void client.send({ jsonrpc: '2.0', id, error })
  }

  async function toWorker(message: JSONRPCMessage): Promise<void> {
    if (!('method' in message)) return worker.send(message)
    if (!('id' in message)) {
      // The Worker keeps no session in which a notification could find its request.
      if (message.method !== 'notifications/cancelled') return
      for (const [id, request] of unanswered)
        if (id === message.params?.requestId && unanswered.delete(id)) request.abort()
      return
    }
    const request = new AbortController()
    unanswered.set(message.id, request)
    const onRequestStreamEnd = (): void => fail(message.id, 'the connection was cut.')
    await worker.send(message, { requestSignal: request.signal, onRequestStreamEnd }).catch((error: unknown) => {
      fail(message.id, messageOf(error instanceof Error && error.cause ? error.cause : error))
    })
  }

  function toClient(message: JSONRPCMessage): void {
    if (!('method' in message) && message.id !== undefined) unanswered.delete(message.id)
    const version = 'result' in message && message.result.protocolVersion
    if (typeof version === 'string') worker.setProtocolVersion(version)
    void client.send(message)
  }

  const report = (error: unknown): void => console.error(`catnap: ${messageOf(error)}`)
  Object.assign(worker, { onmessage: toClient })
  Object.assign(client, {
    onmessage: (message: JSONRPCMessage) => void toWorker(message).catch(report),
    onerror: report,
    onclose: () => void worker.close(),
  })
  await worker.start()
  await client.start()
}
