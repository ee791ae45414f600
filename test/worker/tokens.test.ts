import * as fc from 'fast-check'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { issueToken, TOKEN_PREFIX, verifyToken } from '../../worker/sessions/tokens.ts'

const NOW_MS = Date.UTC(2026, 0, 1)
const env = { MASTER_KEY: 'k'.repeat(32) }
const sandbox = { id: 'sb1', projectId: 'pr1' }
const READER = { access: 'read', name: null, expiresAtMs: NOW_MS + 1000 }

beforeEach(() => vi.setSystemTime(NOW_MS))
afterEach(() => vi.useRealTimers())

const expectRefusal = (token, keys = env) =>
  expect(verifyToken(keys, token)).rejects.toMatchObject({ code: 'unauthenticated' })

test('a token gives back its sandbox and rights until the moment it expires', async () => {
  const anyRights = fc.record({
    access: fc.constantFrom('read', 'write'),
    name: fc.option(fc.string({ unit: 'binary' })),
    expiresAtMs: fc.nat().map((ms) => NOW_MS + ms),
  })
  await fc.assert(
    fc.asyncProperty(anyRights, async (rights) => {
      const { token, expiresAt } = await issueToken(env, sandbox, rights)
      expect(encodeURIComponent(token)).toBe(token)
      vi.setSystemTime(Date.parse(expiresAt) - 1)
      expect(await verifyToken(env, token)).toEqual({ ...rights, sandboxId: 'sb1', projectId: 'pr1' })
      vi.setSystemTime(Date.parse(expiresAt))
      await expectRefusal(token)
    }),
    { numRuns: 30 },
  )
})

test('a token that is altered or cut anywhere is refused', async () => {
  const { token } = await issueToken(env, sandbox, READER)
  // The last character has two bits that stand for nothing.
  const position = fc.nat(token.length - 2)
  await fc.assert(
    fc.asyncProperty(position, fc.string({ minLength: 1, maxLength: 1 }), async (index, character) => {
      fc.pre(character !== token[index])
      await expectRefusal(token.slice(0, index) + character + token.slice(index + 1))
      await expectRefusal(token.slice(0, index))
    }),
  )
})

test("a token is refused under another master key, with another's rights, or unsigned", async () => {
  const { token } = await issueToken(env, sandbox, READER)
  const writer = await issueToken(env, sandbox, { ...READER, access: 'write' })
  const rights = writer.token.split('.')[2]
  await expectRefusal(token, { MASTER_KEY: 'o'.repeat(32) })
  await expectRefusal(token.split('.').with(2, rights).join('.'))
  await expectRefusal(`${TOKEN_PREFIX}${Buffer.from('{"alg":"none"}').toString('base64url')}.${rights}.`)
})
