// A machine for `catnap host install`: a mount namespace with its own /etc and /var/lib, and a stand-in for systemd that
// starts and signals hostd as its unit says.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import path from 'node:path'
import { onTestFinished } from 'vitest'
import { newFolder } from '../folders.ts'

const HOSTD = 'catnap-hostd.service'

const SYSTEMCTL = `#!/bin/bash
exec 3<>/dev/tcp/127.0.0.1/PORT
printf 'GET /%s HTTP/1.0\\r\\n\\r\\n' "$(IFS=/; echo "$*")" >&3
tail -n 1 <&3
`

export class Machine {
  root = newFolder()
  calls = []
  #hostd = null

  static async start() {
    const machine = new Machine()
    const server = http.createServer(({ url }, response) => {
      void machine.systemctl(...url.split('/').slice(1)).then((text) => response.end(text))
    })
    await once(server.listen(0, '127.0.0.1'), 'listening')
    for (const folder of ['etc', 'var/lib', 'usr/local/bin']) fs.mkdirSync(machine.at(folder), { recursive: true })
    const programs = { systemctl: SYSTEMCTL.replace('PORT', server.address().port), cloudflared: '' }
    for (const [name, text] of Object.entries(programs))
      fs.writeFileSync(machine.at('usr/local/bin', name), text, { mode: 0o755 })
    onTestFinished(async () => {
      await machine.systemctl('stop', HOSTD)
      server.close()
    })
    return machine
  }

  at(...names) {
    return path.join(this.root, ...names)
  }

  /** How to run a command on it. */
  get inside() {
    const mounts = 'for each in /etc /var/lib; do mount --bind "$0$each" $each; done; exec "$@"'
    const asRoot = process.getuid() === 0 ? [] : ['--map-root-user']
    return {
      wrapper: ['unshare', ...asRoot, '--mount', 'sh', '-ec', mounts, this.root],
      env: { HOME: this.root, PATH: `${this.at('usr/local/bin')}:${process.env.PATH}` },
    }
  }

  get logs() {
    const lines = fs.readFileSync(this.at('journal'), 'utf8').split('\n')
    return lines.filter((line) => line.startsWith('{')).map((line) => JSON.parse(line))
  }

  #setting(name) {
    const unit = fs.readFileSync(this.at('etc/systemd/system', HOSTD), 'utf8')
    return Array.from(unit.matchAll(new RegExp(`^${name}=-?(.*)$`, 'gm')), ([, value]) => value)
  }

  #start() {
    const files = this.#setting('EnvironmentFile').filter((file) => fs.existsSync(this.at(file)))
    const variables = files.map((file) => fs.readFileSync(this.at(file), 'utf8').trim().split('='))
    const [program, ...args] = [...this.inside.wrapper, ...this.#setting('ExecStart')[0].split(' ')]
    const journal = fs.openSync(this.at('journal'), 'a')
    const env = { PATH: '/usr/sbin:/usr/bin', ...Object.fromEntries(variables) }
    const child = spawn(program, args, { cwd: '/', env, stdio: ['ignore', journal, journal] })
    fs.closeSync(journal)
    this.#hostd = { child, exited: once(child, 'exit') }
  }

  async #signal(setting) {
    if (!this.#hostd) return
    if (this.#setting('KillMode')[0] !== 'process') throw new Error("systemd would signal the VMs' processes too")
    this.#hostd.child.kill(this.#setting(setting)[0])
    await this.#hostd.exited
    this.#hostd = null
  }

  async systemctl(verb, ...args) {
    this.calls.push([verb, ...args].join(' '))
    if (!args.includes(HOSTD)) return ''
    if (verb === 'restart') await this.#signal('RestartKillSignal')
    if (verb === 'stop' || args.includes('--now')) await this.#signal('KillSignal')
    if (verb === 'restart' || verb === 'start') this.#start()
    return this.#hostd ? 'active\n' : 'inactive\n'
  }
}
