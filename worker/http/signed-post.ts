// A message to a user's server, signed as Standard Webhooks has it.
import { Webhook } from 'standardwebhooks'
import { messageOf } from '../../protocol/errors.ts'
import { post } from './outbound.ts'

const GONE = 410

export interface Failure {
  problem: string
  /** The server has asked for no more. */
  isFinal: boolean
}

/** Null if it was taken. `id` is the same in each try. */
export async function postSigned(
  { url, secret }: { url: string; secret: string },
  id: string,
  message: object,
): Promise<Failure | null> {
  const [body, now] = [JSON.stringify(message), new Date()]
  try {
    const headers = {
      'webhook-id': id,
      'webhook-timestamp': String(Math.floor(now.getTime() / 1000)),
      'webhook-signature': new Webhook(secret).sign(id, now, body),
    }
    const { ok, status, body: answer } = await post(url, headers, body)
    await answer?.cancel()
    return ok ? null : { problem: `The server answered ${status}.`, isFinal: status === GONE }
  } catch (error) {
    return { problem: `The server ${messageOf(error)}.`, isFinal: false }
  }
}
