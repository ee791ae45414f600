import { type ErrorCode, parseErrorBody } from '../protocol/errors.ts'

/** The API's codes, the SDK's own, and any that a newer server adds. */
type Code =
  | ErrorCode
  | 'not_configured'
  | 'connection_failed'
  | 'unexpected_reply'
  | 'session_closed'
  | 'build_failed'
  | (string & {})

interface Details {
  status?: number
  requestId?: string
  retryAfterSeconds?: number
  cause?: unknown
}

export class CatnapError extends Error {
  override readonly name = 'CatnapError'
  readonly code: Code
  /** Undefined if no reply arrived. */
  readonly status: number | undefined
  readonly requestId: string | undefined
  readonly retryAfterSeconds: number | undefined

  constructor(code: Code, message: string, { status, requestId, retryAfterSeconds, cause }: Details = {}) {
    super(message, cause === undefined ? undefined : { cause })
    this.code = code
    this.status = status
    this.requestId = requestId
    this.retryAfterSeconds = retryAfterSeconds
  }
}

export function hasCode(error: unknown, ...codes: Code[]): error is CatnapError {
  return error instanceof CatnapError && codes.includes(error.code)
}

export async function errorOf(response: Response): Promise<CatnapError> {
  const { status, headers } = response
  const retryAfter = headers.get('Retry-After') ?? ''
  const details = { status, retryAfterSeconds: /^\d+$/.test(retryAfter) ? Number(retryAfter) : undefined }
  const body = parseErrorBody(await response.text())
  if (body) return new CatnapError(body.code, body.message, { ...details, requestId: body.requestId })
  if (status === 413)
    return new CatnapError(
      'too_large',
      'A proxy refused the request for its size. Cloudflare takes 100 MB at a time.',
      details,
    )
  return new CatnapError(
    'unexpected_reply',
    `${response.url || 'The server'} answered ${status}, and not as catnap does.`,
    details,
  )
}
