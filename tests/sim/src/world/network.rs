//! Streams between gateways and coordinators. Frames keep their order, or are lost from some
//! point on.

use std::collections::VecDeque;

use resurgo_core::coordinator::{Input, StreamId};
use resurgo_proto::{LinkRequest, directive};

use super::{Millis, Pid, World, agenda::LATENCY};

pub(super) struct Stream {
    pub(super) boot: u64,
    gateway: Pid,
    coordinator: Pid,
    pub(super) up: Pipe<Box<LinkRequest>>,
    pub(super) down: Pipe<Vec<directive::Body>>,
}

#[derive(Default)]
pub(super) struct Pipe<Frame> {
    /// `None` says that the stream is closed.
    frames: VecDeque<Option<Frame>>,
    /// Nothing that is sent from now on arrives before this.
    pub(super) clear_at: Millis,
    /// It swallows everything, even the news that the stream is closed.
    pub(super) cut: bool,
}

impl<Frame> Pipe<Frame> {
    /// When the frame arrives, if it does.
    fn push(&mut self, frame: Option<Frame>, earliest: Millis) -> Option<Millis> {
        (!self.cut).then(|| {
            self.frames.push_back(frame);
            self.clear_at = self.clear_at.max(earliest);
            self.clear_at
        })
    }

    pub(super) fn lose_frames(&mut self) {
        self.frames.iter_mut().for_each(|frame| *frame = None);
    }
}

impl World {
    pub(super) fn open_stream(&mut self, gateway: Pid, boot: u64, coordinator: Pid) -> StreamId {
        let id = StreamId(self.streams.len() as u64);
        let (up, down) = Default::default();
        self.streams.push(Stream { boot, gateway, coordinator, up, down });
        self.term(coordinator).streams.insert(id);
        id
    }

    pub(super) fn stream(&mut self, id: StreamId) -> &mut Stream {
        &mut self.streams[id.0 as usize]
    }

    /// Both ends learn of it, and what was on its way is lost.
    pub(super) fn break_stream(&mut self, id: StreamId) {
        self.stream(id).up.lose_frames();
        self.stream(id).down.lose_frames();
        self.send_up(id, None);
        self.send_down(id, None);
    }

    pub(super) fn send_up(&mut self, id: StreamId, frame: Option<LinkRequest>) {
        let (now, latency) = (self.agenda.now(), self.dice.within(LATENCY));
        let stream = self.stream(id);
        let pid = stream.coordinator;
        if let Some(at) = stream.up.push(frame.map(Box::new), now + latency) {
            self.after(at - now, pid, move |world| world.arrive_up(id, pid));
        }
    }

    fn arrive_up(&mut self, id: StreamId, pid: Pid) {
        let frame = self.stream(id).up.frames.pop_front().flatten();
        if !self.term(pid).streams.contains(&id) {
            return;
        }
        let Some(frame) = frame else {
            self.term(pid).streams.remove(&id);
            return self.feed(pid, Input::Closed(id));
        };
        if frame.hello.is_none() && frame.commands.is_empty() {
            self.send_down(id, Some(Vec::new()));
        }
        self.feed(pid, Input::Frame(id, frame));
    }

    pub(super) fn send_down(&mut self, id: StreamId, frame: Option<Vec<directive::Body>>) {
        let (now, latency) = (self.agenda.now(), self.dice.within(LATENCY));
        let stream = self.stream(id);
        let pid = stream.gateway;
        if let Some(at) = stream.down.push(frame, now + latency) {
            self.after(at - now, pid, move |world| {
                let frame = world.stream(id).down.frames.pop_front().flatten();
                world.receive(pid, id, frame);
            });
        }
    }
}
