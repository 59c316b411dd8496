# A StatefulSet for its stable names: the crash-loop breaker counts deaths by name.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: resurgo-gateway
spec:
  replicas: 1
  serviceName: resurgo-gateway
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gateway
    spec:
      serviceAccountName: resurgo
      # Its variables would begin with RESURGO_, as config keys do.
      enableServiceLinks: false
      # The preStop sleep, gateway.drain_timeout, and time to say goodbye.
      terminationGracePeriodSeconds: 330
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gateway
          image: resurgo:0.1.0
          args: [gateway]
          env:
            - name: RESURGO_CONFIG
              value: /etc/resurgo/resurgo.toml
            - name: RESURGO_GATEWAY__NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          envFrom:
            - secretRef:
                name: resurgo-tokens
            # The keys of models and channels.
            - secretRef:
                name: resurgo-keys
                optional: true
          ports:
            - name: grpc
              containerPort: 7410
            - name: http
              containerPort: 7412
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          # Slow enough to sit out a coordinator's failover, during which calls wait.
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            failureThreshold: 4
          # Lets the Service stop sending new calls before the drain would refuse them.
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/resurgo
              readOnly: true
            - name: home
              mountPath: /var/lib/resurgo
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: resurgo-config
        - name: home
          persistentVolumeClaim:
            claimName: resurgo-workspace
        - name: tmp
          emptyDir: {}
---
# One claim for all gateways: a turn that moves must find its files and the records of its commands.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: resurgo-workspace
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: v1
kind: Service
metadata:
  name: resurgo-gateway
spec:
  selector:
    app.kubernetes.io/component: gateway
  ports:
    - name: grpc
      port: 7410
      targetPort: grpc
      appProtocol: kubernetes.io/h2c
    - name: http
      port: 7412
      targetPort: http
