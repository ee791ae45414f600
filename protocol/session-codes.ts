/** Why the server closes a session. After any other code, too, a client should connect again. */
export const CLOSE = { tryAgain: 1013, tokenExpired: 4401, sandboxDeleted: 4404, replaced: 4409 } as const

/** Answered by the runtime, which wakes neither the sandbox nor its object for it. */
export const KEEP_ALIVE = { request: 'ping', response: 'pong' } as const
