// The dashboard in Chromium. Its parts share one platform, and each test has a project of its own.
import { describe } from 'vitest'
import { useConnectedPlatform } from '../e2e/internet.ts'
import { useChromium } from './chromium.ts'
import { testAgents } from './dashboard/agents.ts'
import { testProject } from './dashboard/project.ts'
import { testSandboxes } from './dashboard/sandboxes.ts'
import { testSetbacks } from './dashboard/setbacks.ts'
import { testSignIn } from './dashboard/sign-in.ts'
import { visitorsOf } from './dashboard/visitor.ts'

const platform = useConnectedPlatform()
const visitors = visitorsOf(platform, useChromium(['--host-resolver-rules=MAP lan.test 127.0.0.1']))

describe('signing in', () => {
  testSignIn(platform, visitors)
})
describe('sandboxes', () => {
  testSandboxes(platform, visitors)
})
describe('agents', () => {
  testAgents(platform, visitors)
})
describe('a project', () => {
  testProject(platform, visitors)
})
describe('setbacks', () => {
  testSetbacks(platform, visitors)
})
