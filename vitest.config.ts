import { defineConfig } from 'vitest/config'

// Time limits are there to end a hang. No test measures speed.
const withVms = {
  tags: [{ name: 'long' }],
  fileParallelism: false,
  testTimeout: 300_000,
  hookTimeout: 300_000,
  expect: { poll: { timeout: 90_000, interval: 100 } },
}

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          name: 'unit',
          include: ['test/**/*.test.ts'],
          exclude: ['test/{e2e,long,kvm}/**'],
          setupFiles: ['test/seed.ts'],
          testTimeout: 60_000,
          maxWorkers: 2,
        },
      },
      { test: { name: 'e2e', include: ['test/e2e/**/*.test.ts'], ...withVms } },
      {
        test: {
          name: 'long',
          include: ['test/long/**/*.test.ts'],
          setupFiles: ['test/seed.ts'],
          ...withVms,
          testTimeout: 1_200_000,
        },
      },
      {
        test: {
          name: 'kvm',
          include: ['test/kvm/**/*.test.ts'],
          ...withVms,
          testTimeout: 1_200_000,
          hookTimeout: 1_200_000,
          expect: { poll: { timeout: 900_000, interval: 1000 } },
        },
      },
    ],
  },
})
