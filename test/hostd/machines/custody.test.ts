import { expect, test, vi } from 'vitest'
import { Custody } from '../../../hostd/machines/custody.ts'

test('a sleeper whose upload fails as it leaves stays, and is uploaded later', async () => {
  const record = { phase: 'frozen', hold: null, isLeaving: false, interrupted: false }
  const backup = { flush: () => Promise.reject(new Error('R2 is away')), schedule: vi.fn<() => void>() }
  const custody = new Custody({
    guest: { link: { restart: () => {} } },
    logbook: { record, note: (change) => Object.assign(record, change) },
    transitions: { reach: async (phase) => Object.assign(record, { phase }) },
    backup,
    workspace: { isDue: false },
    change: (work) => Promise.try(work),
    goOn: () => {},
  })
  await expect(custody.leave({ keep: true, reason: 'requested' })).rejects.toThrow('R2 is away')
  expect(record).toMatchObject({ phase: 'disk', isLeaving: false })
  expect(backup.schedule).toHaveBeenCalledOnce()
})
