import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { tokenOf, withoutToken } from '../../worker/previews/credentials.ts'
import { toGuest } from '../../worker/previews/headers.ts'

const outer = new URL('https://80-sb.preview.test/')
const pairs = fc.array(fc.stringMatching(/^[a-z%+]{1,5}(=[a-z%+=]{0,5})?$/))

test('the token leaves a query or a cookie from any place, and the rest keeps its spelling', async () => {
  await fc.assert(
    fc.property(pairs, fc.nat(), fc.constantFrom('catnap_token', 'catnap%5Ftoken'), (others, place, name) => {
      const url = `${outer.href}?${others.toSpliced(place % 10, 0, `${name}=T`).join('&')}`
      const clean = outer.href + (others.length > 0 ? `?${others.join('&')}` : '')
      expect([tokenOf(new Request(url)).token, withoutToken(url)]).toEqual(['T', clean])

      const headers = new Headers({
        Cookie: others.toSpliced(place % 10, 0, '__Host-catnap_token=T').join('; '),
        Referer: url,
      })
      const sent = Object.fromEntries(toGuest(headers, { outer, port: 80, preserveHost: true }))
      expect(tokenOf(new Request(outer, { headers })).token).toBe('T')
      expect([sent.cookie ?? '', sent.referer]).toEqual([others.join('; '), clean])
    }),
  )
})
