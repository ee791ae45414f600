import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response'
import type { ServerResponse } from 'node:http'
import { ApiError, errorResponse, messageOf } from '../../protocol/errors.ts'
import { newId } from '../../protocol/ids.ts'
import { StreamReset } from '../channel/stream.ts'
import type { Log } from '../log.ts'

const EARLY_HEADERS_AFTER_MS = 100

export function toApiError(error: unknown, log: Log, requestId = newId('request')): ApiError {
  if (error instanceof ApiError) return error
  if (error instanceof StreamReset)
    return new ApiError('unavailable', `The call was cut off: ${error.message}. Try again.`)
  log.error({ err: error, requestId }, 'a request failed')
  if (/ENOSPC|disk is full/.test(messageOf(error))) {
    return new ApiError(
      'no_capacity',
      "The disk of the sandbox's host is full. Try again when the operator has made room.",
    )
  }
  // A system error's message has paths of the host in it.
  const cause =
    error instanceof Error && 'code' in error ? String(error.code) : messageOf(error).replaceAll(/\/\S+/g, '…')
  return new ApiError('internal', `The sandbox's host failed (${cause}). Its log has more under ${requestId}.`)
}

export function failureReply(error: unknown, log: Log): Response {
  const requestId = newId('request')
  return errorResponse(toApiError(error, log, requestId), requestId)
}

export function sendHeaders(response: ServerResponse): void {
  if (!response.headersSent) response.writeHead(200, { 'content-type': 'application/json' }).write(' ')
}

/**
 * A Durable Object may have only six requests waiting for headers, so a few long commands would hold up
 * every other call to their sandbox. Slow work therefore gets a 200 at once, and its result or its error
 * follows in the body.
 */
export async function slowReply(work: Promise<unknown>, response: ServerResponse, log: Log): Promise<Response> {
  using _timer = setTimeout(() => sendHeaders(response), EARLY_HEADERS_AFTER_MS)
  const reply = await work.then(
    (result) => Response.json(result),
    (error: unknown) => failureReply(error, log),
  )
  if (!response.headersSent) return reply
  response.end(await reply.text())
  return RESPONSE_ALREADY_SENT
}
