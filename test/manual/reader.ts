// Someone who follows one page: they have a folder, a shell with `catnap` on its PATH, the SDK and a browser.
import fs from 'node:fs'
import path from 'node:path'
import { format } from 'node:util'
import { expect, vi } from 'vitest'
import * as sdk from '../../sdk/index.ts'
import { Sandbox } from '../../sdk/sandbox.ts'
import { cliEnvironment } from '../e2e/clients.ts'
import { CATNAP } from '../e2e/platform.ts'
import { ROOT, writeFiles } from '../folders.ts'
import { fill } from './blocks.ts'
import { startShell } from './shell.ts'

const AsyncFunction = async function () {}.constructor

export class Reader {
  /** What the page's fragments of JavaScript take for granted, and what earlier ones have declared. */
  scope = {}
  /** What the last fragment printed. */
  printed = ''
  atEnd = new AsyncDisposableStack()

  constructor(platform, browser) {
    this.browser = browser
    this.platform = platform
    this.catnap = this.scope.catnap = platform.catnap
    this.folder = fs.mkdtempSync(path.join(platform.scratch, 'reader-'))
    this.env = { ...cliEnvironment(platform), SHELL: '/bin/bash', PATH: `${path.dirname(CATNAP)}:${process.env.PATH}` }
  }

  get sandbox() {
    return this.scope.sandbox
  }

  write(files) {
    writeFiles(this.folder, files)
  }

  /** Puts folders of the checkout into the reader's. */
  link(...names) {
    for (const name of names) fs.symlinkSync(path.join(ROOT, name), path.join(this.folder, name))
  }

  /** The `sandbox` of the fragments, and the review-42 of the commands. */
  async hasSandbox(files = {}, settings = {}) {
    this.scope.sandbox = await this.catnap.sandboxes.create({ name: 'review-42', ...settings })
    for (const [name, text] of Object.entries(files)) await this.sandbox.files.write(name, text, { mode: 0o755 })
  }

  start(script, placeholders, options) {
    return startShell(fill(script, placeholders), { cwd: this.folder, env: this.env, ...options })
  }

  sh(script, placeholders) {
    return this.start(script, placeholders).ends()
  }

  /** Runs a whole program in a process of its own, after the commands of `before`. */
  program(text, before = '') {
    this.write({ 'example.mjs': text, 'package.json': '{}' })
    fs.mkdirSync(path.join(this.folder, 'node_modules'))
    fs.symlinkSync(ROOT, path.join(this.folder, 'node_modules/catnap-sandbox'))
    this.link('node_modules/e2b')
    return this.sh(`${before}\nnode example.mjs`)
  }

  /** Runs a fragment, all of whose commands must succeed. One that would never end is stopped when it prints `until`. */
  async js(text, { until } = {}) {
    const enough = new Error('It has printed enough.')
    this.printed = ''
    const write = (more) => {
      this.printed += String(Buffer.from(more))
      if (until?.test(this.printed)) throw enough
    }
    const given = {
      ...this.scope,
      sdk,
      console: { log: (...values) => write(`${format(...values)}\n`) },
      process: { env: this.env, stdout: { write } },
    }
    const body = text.replace(/^import (.*) from 'catnap-sandbox'/m, 'const $1 = sdk')
    const declared = Array.from(body.matchAll(/^const (?:\{(.*?)\}|(\w+)) =/gm), ([, many, one]) => many ?? one)
    const fragment = new AsyncFunction(...Object.keys(given), `{\n${body}\nreturn {${declared.join()}} }`)
    using exec = vi.spyOn(Sandbox.prototype, 'exec')
    const result = await fragment(...Object.values(given)).catch((error) => error === enough || Promise.reject(error))
    for (const { value } of exec.mock.settledResults) expect(value, value.stderr).toMatchObject({ exitCode: 0 })
    return Object.assign(this.scope, result)
  }

  async leave() {
    await this.atEnd.disposeAsync()
    for (const sandbox of await Array.fromAsync(this.catnap.sandboxes.list())) await sandbox[Symbol.asyncDispose]()
  }
}
