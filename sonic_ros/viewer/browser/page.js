// Adds driving by keys and by a joystick to viser's page. input_channel.py describes the protocol.
"use strict";
(() => {
  const CONNECTION_TIMEOUT = 2000; // ms without a request from the server
  const RECONNECT_DELAY = 1000; // ms
  const DEAD_ZONE = 0.15; // of the joystick's radius
  // The axis (forward, left, turn) and sign of each key. viser would move its camera with the same keys.
  const KEY_AXES = new Map([
    ["KeyW", [0, 1]], ["ArrowUp", [0, 1]], ["KeyS", [0, -1]], ["ArrowDown", [0, -1]],
    ["KeyQ", [1, 1]], ["KeyE", [1, -1]],
    ["KeyA", [2, 1]], ["ArrowLeft", [2, 1]], ["KeyD", [2, -1]], ["ArrowRight", [2, -1]],
  ]);

  document.title = "sonic_ros";
  document.body.insertAdjacentHTML("beforeend", `
    <div id="sonic-connection" role="alert" hidden>No connection to the viewer. This page is not up to date.</div>
    <div id="sonic-driving" hidden>
      <div id="sonic-joystick" aria-label="Joystick"><div id="sonic-knob"></div></div>
      <div id="sonic-keys">
        <kbd>W</kbd><kbd>S</kbd> walk<br><kbd>A</kbd><kbd>D</kbd> turn<br>
        <kbd>Q</kbd><kbd>E</kbd> sidestep<br><kbd>Space</kbd> halt
      </div>
    </div>`);
  const [connectionBanner, drivingOverlay, joystick, knob] = ["connection", "driving", "joystick", "knob"].map(
    (name) => document.getElementById(`sonic-${name}`),
  );

  const heldKeys = new Set();
  let joystickPointerId = null;
  let joystickAxes = [0, 0, 0];
  let socket = null;
  let latestRequest = null;
  let connectionTimer = null;

  function computeAxes() {
    const axes = [...joystickAxes];
    for (const code of heldKeys) {
      const [index, sign] = KEY_AXES.get(code);
      axes[index] += sign;
    }
    return axes.map((value) => Math.max(-1, Math.min(1, value)));
  }

  function sendReport(isSpacePressed = false) {
    const axes = computeAxes();
    knob.style.translate = `${-75 * axes[2]}% ${-75 * axes[0]}%`;
    knob.classList.toggle("active", axes.some(Boolean));
    if (latestRequest && socket.readyState === WebSocket.OPEN) {
      const report = { time: latestRequest.time, axes, is_visible: !document.hidden, is_space_pressed: isSpacePressed };
      socket.send(JSON.stringify(report));
    }
  }

  // Driving then resumes only with a new press.
  function releaseInputs() {
    heldKeys.clear();
    joystickPointerId = null;
    joystickAxes = [0, 0, 0];
    sendReport();
  }

  function handleConnectionLoss() {
    connectionBanner.hidden = false;
    releaseInputs();
  }

  function openSocket() {
    latestRequest = null;
    socket = new WebSocket(`ws://${location.host}/input`);
    socket.onmessage = (event) => {
      latestRequest = JSON.parse(event.data);
      drivingOverlay.hidden = !latestRequest.accepts_driving;
      connectionBanner.hidden = true;
      clearTimeout(connectionTimer);
      connectionTimer = setTimeout(handleConnectionLoss, CONNECTION_TIMEOUT);
      sendReport();
    };
    socket.onclose = () => {
      handleConnectionLoss();
      setTimeout(openSocket, RECONNECT_DELAY);
    };
  }

  // Space must halt unless it can be text, which it cannot be in a number or in a closed dropdown.
  function isTextInput(event) {
    const takesNoSpace = "[inputmode=decimal], [inputmode=numeric], [aria-haspopup=listbox]:not([data-expanded])";
    if (event.code === "Space" && event.target.matches?.(takesNoSpace)) return false;
    return event.target.matches?.("textarea, input:not([type=checkbox])");
  }

  function handleKey(event) {
    const isPressed = event.type === "keydown";
    // macOS sends no keyup for a key that is released while Command is held.
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (hasModifier) releaseInputs();
    if (!isPressed && heldKeys.delete(event.code)) sendReport();
    if (hasModifier || isTextInput(event)) return;
    if (event.code === "Space") {
      if (isPressed && !event.repeat) {
        releaseInputs();
        sendReport(true);
      }
    } else if (!KEY_AXES.has(event.code) || drivingOverlay.hidden) {
      return;
    } else if (isPressed && !event.repeat) {
      heldKeys.add(event.code);
      sendReport();
    }
    // Space must not also press the focused button.
    event.preventDefault();
    event.stopImmediatePropagation();
  }

  function moveJoystick(event) {
    if (event.pointerId !== joystickPointerId) return;
    const bounds = joystick.getBoundingClientRect();
    const forward = 1 - (2 * (event.clientY - bounds.top)) / bounds.height;
    const turn = 1 - (2 * (event.clientX - bounds.left)) / bounds.width;
    const scale = 1 / Math.max(1, Math.hypot(forward, turn));
    joystickAxes = [forward, 0, turn].map((value) => (Math.abs(value * scale) < DEAD_ZONE ? 0 : value * scale));
    sendReport();
  }

  joystick.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    joystickPointerId = event.pointerId;
    joystick.setPointerCapture(event.pointerId);
    moveJoystick(event);
  });
  joystick.addEventListener("pointermove", moveJoystick);
  joystick.addEventListener("lostpointercapture", releaseInputs);
  window.addEventListener("keydown", handleKey, true);
  window.addEventListener("keyup", handleKey, true);
  for (const type of ["blur", "contextmenu", "pagehide"]) window.addEventListener(type, releaseInputs);
  document.addEventListener("visibilitychange", releaseInputs);
  // A dropdown keeps the focus after a selection, and would then take the keys as text.
  window.addEventListener("click", (event) => {
    if (event.target.closest?.("[role=option], canvas, #sonic-joystick")) {
      setTimeout(() => document.activeElement.blur());
    }
  }, true);
  openSocket();
})();
