// Checks who sent a delivery, and reads it.
import { verify } from '@octokit/webhooks-methods'
import { Webhook } from 'standardwebhooks'
import { ApiError, messageOf } from '../../protocol/errors.ts'
import { byteLength } from '../../protocol/fields.ts'
import { isObject, isTooDeep } from '../../protocol/json.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { CreateTrigger } from '../../protocol/triggers.ts'

export const HEADERS = [
  'x-hub-signature-256',
  'x-github-delivery',
  'x-github-event',
  'webhook-id',
  'webhook-timestamp',
  'webhook-signature',
] as const

export interface Posted {
  /** One that is missing is empty. */
  headers: Record<string, string>
  body: Uint8Array
}

export interface Content {
  /** JSON, as it was sent. */
  text: string
  payload: unknown
}

export interface Message extends Content {
  externalId: string | null
  event: string | null
}

/** Why the signature is not the trigger's, or null. */
export async function faultInSignature(
  { verify: scheme, secret = '' }: CreateTrigger,
  { headers, body }: Posted,
): Promise<string | null> {
  if (scheme === 'github') {
    const signature = headers['x-hub-signature-256'] ?? ''
    if (!signature) return "It has no X-Hub-Signature-256. Give GitHub's webhook the trigger's secret."
    const text = new TextDecoder('utf-8', { fatal: false, ignoreBOM: true }).decode(body)
    const isRight = text !== '' && /^sha256=[\da-f]{64}$/i.test(signature) && (await verify(secret, text, signature))
    return isRight ? null : "Its signature does not fit the body and the trigger's secret."
  }
  try {
    new Webhook(secret).verify(body, headers, { jsonParse: false })
    return null
  } catch (error) {
    return `Its signature is refused: ${messageOf(error)}.`
  }
}

export function parseContent(text: string): Content {
  if (byteLength(text) > LIMITS.runInputBytes)
    throw new ApiError('too_large', `The payload is larger than the limit of ${LIMITS.runInputBytes} bytes.`)
  let payload: unknown
  try {
    payload = JSON.parse(text)
  } catch (cause) {
    throw new ApiError('invalid_request', 'The payload is not JSON, or a form with JSON in "payload".', { cause })
  }
  if (isTooDeep(payload)) throw new ApiError('invalid_request', `The payload is nested over ${LIMITS.jsonDepth} deep.`)
  return { text, payload }
}

export function shortText(value: unknown): string | null {
  return typeof value === 'string' && value !== '' ? value.slice(0, 200).toWellFormed() : null
}

export function externalIdOf({ verify: scheme }: CreateTrigger, { headers }: Posted): string | null {
  return shortText(headers[scheme === 'github' ? 'x-github-delivery' : 'webhook-id'])
}

/** A form is told by its content, since a signature does not cover Content-Type. */
export function readMessage(trigger: CreateTrigger, posted: Posted): Message {
  const body = new TextDecoder().decode(posted.body)
  const text = /^\w+=/.test(body) ? (new URLSearchParams(body).get('payload') ?? '') : body
  const { payload } = parseContent(text)
  const event = trigger.verify === 'github' ? posted.headers['x-github-event'] : isObject(payload) && payload.type
  return { externalId: externalIdOf(trigger, posted), event: shortText(event), text, payload }
}
