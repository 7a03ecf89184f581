// A turn's timeline.

import "./controls.js";
import { Live } from "./live.js";

new Live(location.pathname + location.search);
